int puts(const char *text);

static inline __attribute__((always_inline)) void inlined(void)
{
	puts("a call ends this line");
	__asm__ volatile(".globl after_call\n.type after_call, %function\nafter_call: nop");
}

__attribute__((noinline)) static int hidden(void)
{
	inlined();
	return 0;
}

int main(void)
{
	return hidden();
}
