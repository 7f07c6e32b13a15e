/* Keeps a thread and, with glibc, a coroutine busy in the C library. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

static void *work(void *unused)
{
	for (unsigned i = 0;; i++) {
		char *text = malloc(64 + i % 512);

		snprintf(text, 64, "%u %f", i, i / 3.0);
		free(text);
	}
	return unused;
}

int main(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, work, NULL);
#ifdef __GLIBC__
	static char stack[1 << 16];
	static ucontext_t context;

	getcontext(&context);
	context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
	makecontext(&context, (void (*)(void))work, 0);
	setcontext(&context);
#endif
	work(NULL);
}
