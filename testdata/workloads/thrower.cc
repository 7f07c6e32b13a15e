// A library whose operator new has to succeed, and then to throw.
#include "workload.h"
#include <new>

extern "C" SITE void work(long)
{
	volatile size_t huge = size_t(1) << 60;

	KEEP(operator new(321));
	operator delete(operator new(1000), 1000);
	CHECK(!operator new(huge, std::nothrow));
	try {
		KEEP(operator new(huge));
		CHECK(!"an exception");
	} catch (const std::bad_alloc &) {
	}
}
