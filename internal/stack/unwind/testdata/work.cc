#include <regex>

bool matches(const char *text, const wchar_t *wide)
{
	return std::regex_match(text, std::regex("a+b")) &&
	       std::regex_match(wide, std::wregex(L"a+b"));
}
