// Each kind of text instantiates the matcher again, which makes one long compilation.
#include <deque>
#include <list>
#include <regex>
#include <set>
#include <string_view>
#include <vector>

template <typename Text> bool matches(const Text &text)
{
	std::basic_regex<typename Text::value_type> pattern(text.begin(), text.end());

	return std::regex_match(text.begin(), text.end(), pattern);
}

template bool matches(const std::string &);
template bool matches(const std::wstring &);
template bool matches(const std::deque<char> &);
template bool matches(const std::deque<wchar_t> &);
template bool matches(const std::list<char> &);
template bool matches(const std::list<wchar_t> &);
template bool matches(const std::set<char> &);
template bool matches(const std::set<wchar_t> &);
template bool matches(const std::string_view &);
template bool matches(const std::wstring_view &);
template bool matches(const std::vector<char> &);
template bool matches(const std::vector<wchar_t> &);
