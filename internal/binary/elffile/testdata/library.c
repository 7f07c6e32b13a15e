int puts(const char *text);

int defined_here(void)
{
	return puts("hello");
}

int calls_through_plt(void)
{
	return defined_here() + 1;
}
