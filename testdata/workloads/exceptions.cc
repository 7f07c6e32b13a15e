/* Throws through functions whose calls are counted. */
#include "workload.h"

namespace shop
{
SITE int price(int item)
{
	if (item % 2)
		throw item;
	return item;
}

SITE int total(int item)
{
	return price(item) + 1;
}
} // namespace shop

int main()
{
	int caught = 0;

	checkpoint("ready");
	for (int item = 0; item < 10; item++) {
		try {
			KEEP(shop::total(item));
		} catch (int) {
			caught++;
		}
	}
	CHECK(caught == 5);
	checkpoint("done");
}
