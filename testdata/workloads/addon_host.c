/* Has its library lose 2 MiB at each step, while its own malloc loses nothing. */
#include "workload.h"

void addon_forget(void);

int main(void)
{
	for (;;) {
		checkpoint("ready");
		free(malloc(2000));
		for (int i = 0; i < 512; i++)
			addon_forget();
	}
}
