/* Spins in code that no file backs, and tells its address. amd64 and arm64. */
#include "workload.h"
#include <sys/mman.h>

#ifdef __aarch64__
/* subs x0, x0, #1; b.ne to the start; ret */
static const uint32_t count_down[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#else
/* dec %rdi; jnz to the start; ret */
static const uint8_t count_down[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#endif

int main(void)
{
	char *code = mmap(NULL, sizeof(count_down), PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(code != MAP_FAILED);
	memcpy(code, count_down, sizeof(count_down));
	__builtin___clear_cache(code, code + sizeof(count_down));
	checkpoint("ready");
	for (;;) {
		for (long end = cpu_milliseconds() + 200; cpu_milliseconds() < end;)
			((void (*)(long))code)(1000000);
		checkpoint("%p", code);
	}
}
