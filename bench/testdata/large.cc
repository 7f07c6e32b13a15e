#include <regex>

bool matches(const std::string &text)
{
	return std::regex_match(text, std::regex(text));
}
