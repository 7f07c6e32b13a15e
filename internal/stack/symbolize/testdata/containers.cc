#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace shop
{
int tally(int count, char **words)
{
	std::map<std::string, std::vector<int>> seen;
	std::vector<std::string> all(words, words + count);
	std::sort(all.begin(), all.end(), [](auto &a, auto &b) { return a.size() < b.size(); });
	for (auto &word : all)
		seen[word].push_back(count);
	return seen.size();
}
} // namespace shop

int main(int count, char **words)
{
	return shop::tally(count, words);
}
