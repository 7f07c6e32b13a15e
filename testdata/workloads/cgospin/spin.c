#include "../workload.h"
#include "_cgo_export.h"

SITE static void c_leaf(void)
{
	KEEP(malloc(4242));
	BURN(750);
}

SITE void c_work(void)
{
	c_leaf();
	goCallback();
}
