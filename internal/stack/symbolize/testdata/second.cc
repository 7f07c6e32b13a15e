// A unit that comes before that of containers.cc, so that the other's tables begin at no offset of
// 0.
#include <algorithm>
#include <deque>

double middle(std::deque<double> values)
{
	values.push_front(0);
	std::sort(values.begin(), values.end());
	return values.at(values.size() / 2);
}
