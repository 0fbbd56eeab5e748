// Enough JSON for a model file's header, so that the library builds from its own source alone.
#pragma once
#include <cmath>
#include <locale>
#include <sstream>
#include <string_view>

#include "engine.h"

namespace eform {

class Json {
    static constexpr int MAX_DEPTH = 200;
    static constexpr const char* MALFORMED = "its header is not JSON";
    enum Kind { WORD, STRING, ARRAY, OBJECT } kind = WORD;
    std::string text;  // a string's content, or a number, true, false or null as it is spelt
    std::vector<std::string> keys;
    std::vector<Json> values;

    static bool take(std::string_view& rest, char wanted) {
        rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
        const bool found = !rest.empty() && rest[0] == wanted;
        return rest.remove_prefix(found), found;
    }

    // After its opening quote. Only quotes and backslashes are unescaped: no key needs more.
    static std::string take_string(std::string_view& rest) {
        std::string content;
        size_t n = 0;
        for (; n + 1 < rest.size() && rest[n] != '"'; n++) {
            if (rest[n] == '\\' && (rest[n + 1] == '"' || rest[n + 1] == '\\')) n++;
            content += rest[n];
        }
        require(n < rest.size() && rest[n] == '"', MALFORMED);
        return rest.remove_prefix(n + 1), content;
    }

    void read_items(std::string_view& rest, char end, int depth) {
        if (take(rest, end)) return;
        do {
            if (kind == OBJECT) {
                require(take(rest, '"'), MALFORMED);
                keys.push_back(take_string(rest));
                require(take(rest, ':'), MALFORMED);
            }
            values.emplace_back().read(rest, depth + 1);
        } while (take(rest, ','));
        require(take(rest, end), MALFORMED);
    }

    void read(std::string_view& rest, int depth) {
        require(depth < MAX_DEPTH, MALFORMED);
        if (take(rest, '{')) {
            kind = OBJECT, read_items(rest, '}', depth);
        } else if (take(rest, '[')) {
            kind = ARRAY, read_items(rest, ']', depth);
        } else if (take(rest, '"')) {
            kind = STRING, text = take_string(rest);
        } else {
            text = rest.substr(0, rest.find_first_of(",]} \t\r\n"));
            require(!text.empty(), MALFORMED);
            rest.remove_prefix(text.size());
        }
    }

public:
    static Json parse(std::string_view rest) {
        Json whole;
        whole.read(rest, 0);
        require(!take(rest, ',') && rest.empty(), MALFORMED);
        return whole;
    }

    const std::vector<std::string>& names() const { return keys; }
    const std::vector<Json>& items() const { return values; }
    bool is(std::string_view word) const { return kind == WORD && text == word; }

    const Json* find(const std::string& key) const {
        for (size_t n = 0; n < keys.size(); n++)
            if (keys[n] == key) return &values[n];
        return nullptr;
    }

    const Json& operator[](const std::string& key) const {
        if (const Json* value = find(key)) return *value;
        throw std::invalid_argument("its header lacks " + key);
    }

    const std::string& string() const {
        return require(kind == STRING, "its header has something else for a string"), text;
    }

    double number(double least, double most) const {
        std::istringstream stream(text);
        stream.imbue(std::locale::classic());
        double value = 0;
        require(kind == WORD && stream >> value && stream.eof() && least <= value && value <= most,
                "a number in its header is out of range");
        return value;
    }

    int64_t integer(int64_t least, int64_t most) const {
        const double value = number(least, most);
        return require(value == std::floor(value), "a count in its header is not whole"), value;
    }
};

}  // namespace eform
