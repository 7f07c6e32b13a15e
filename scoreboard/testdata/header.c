// A library that loses a block in each call. Java loads it through JNI, and Node as an add-on.
#include <stdlib.h>
#include <string.h>

#define HEADER_BYTES 16384

__attribute__((noinline)) static void lose_header(void)
{
	memset(malloc(HEADER_BYTES), 1, HEADER_BYTES);
}

void Java_Service_parseHeader(void *env, void *class)
{
	lose_header();
}

// Node has these when it loads the library, and Java never calls them.
typedef void *callback(void *env, void *info);
__attribute__((weak)) int napi_create_function(void *env, const char *name, size_t length,
					       callback *call, void *data, void **result);

static void *parse_header(void *env, void *info)
{
	lose_header();
	return NULL;
}

void *napi_register_module_v1(void *env, void *exports)
{
	void *function;

	napi_create_function(env, "parseHeader", strlen("parseHeader"), parse_header, NULL,
			     &function);
	return function;
}
