#include <vector>

int last(std::vector<int> numbers)
{
	numbers.push_back(1);
	return numbers.back();
}
