/* Functions with each shape of frame. */
#define OPAQUE __attribute__((noinline, visibility("protected")))

OPAQUE long leaf(volatile long *p)
{
	return *p + 1;
}

OPAQUE long leaf_with_array(int i)
{
	volatile long array[40];

	array[i] = 1;
	return array[3];
}

OPAQUE long early_exit(long *p)
{
	return p ? leaf(p) * leaf(p + 1) : 0;
}

OPAQUE long large(int i)
{
	long array[3000];

	return leaf(array + i) + 1;
}

OPAQUE double floating(double x, long *p)
{
	return leaf(p) * x + leaf(p) / x;
}

OPAQUE long tail(long *p)
{
	return leaf(p + leaf(p));
}
