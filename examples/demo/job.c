// A job that loses a row for each that it parses, unless it is built with -DFIXED.
#include <stdio.h>
#include <stdlib.h>

static void parse_row(int number)
{
	char *row = malloc(1024);

	snprintf(row, 1024, "row %d", number);
#ifdef FIXED
	free(row);
#endif
}

int main(void)
{
	for (int number = 0; number < 1000; number++)
		parse_row(number);
}
