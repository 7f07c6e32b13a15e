/* Exports what Python 3.MINOR does. Its lists run in circles, and its code objects are none. */
#include "workload.h"

#include <pthread.h>

const unsigned long Py_Version = 0x030000f0 | MINOR << 16;
void *_PyRuntime[128];

static void *interpreter[64], *thread[64], *call[4], *frame[16], *code[32];

/* The function has to be of some size. */
__attribute__((noinline)) void _PyEval_EvalFrameDefault(size_t size)
{
	__asm__ volatile(".rept 256\nnop\n.endr");
	void *volatile block = malloc(size);

	(void)block;
}

int main(void)
{
	_PyRuntime[5] = interpreter;
	interpreter[0] = interpreter;
	interpreter[2] = thread;
	thread[1] = thread;
	thread[7] = call;
	call[1] = frame;
	frame[4] = code;
	frame[6] = frame;
	for (int i = 0; i < 32; i++)
		code[i] = code;
	checkpoint("ready");
	/* No state is this thread's. */
	_PyEval_EvalFrameDefault(1001);
	thread[19] = (void *)pthread_self();
	_PyEval_EvalFrameDefault(1002);
	checkpoint("done");
	return 0;
}
