// A program that uses the C library's malloc, and calls a library that leaks from its own.
#include "service.h"

size_t addon_forget(void);

static void call_addon(long now)
{
	churn(1);
	leaked[0] += addon_forget();
}

const struct pattern patterns[] = {
	{"forget", call_addon},
	{NULL},
};
