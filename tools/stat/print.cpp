// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Records as text, JSON and Prometheus metrics. Names come from others, and must stay text in each.
#include "stat.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <utility>

#include <unistd.h>

namespace vcntr::stats {
namespace {

using Role = Field::Role;

constexpr size_t kTerminalWidth = 100;

/// Takes the first character off UTF-8 text. A byte that begins none gives U+FFFD.
char32_t take_character(std::string_view &text, std::string_view &bytes)
{
    const auto lead = static_cast<uint8_t>(text.front());
    const size_t size = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    char32_t code = size == 1 ? lead : lead & (0xffU >> (size + 1));
    bool sound = size <= text.size() && (size == 1 || (lead >= 0xc0 && lead < 0xf8));
    for (size_t at = 1; sound && at < size; ++at) {
        sound = (text[at] & 0xc0) == 0x80;
        code = code << 6 | (text[at] & 0x3f);
    }
    constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
    sound = sound && code >= kLeast[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    bytes = sound ? text.substr(0, size) : "\xef\xbf\xbd";
    text.remove_prefix(sound ? size : 1);
    return sound ? code : 0xfffd;
}

/// Prometheus has no escape for a control character but the newline, and needs none.
std::string in_quotes(std::string_view text, bool escape_controls = true)
{
    std::string out = "\"";
    for (std::string_view bytes; !text.empty();) {
        const char32_t code = take_character(text, bytes);
        std::array<char, 8> escape{};
        std::snprintf(escape.data(), escape.size(), "\\u%04x", static_cast<uint8_t>(code));
        if (code == '"' || code == '\\')
            (out += '\\') += bytes;
        else if (code == '\n')
            out += "\\n";
        else if (code < ' ' || (code >= 0x7f && code < 0xa0))
            out += escape_controls ? escape.data() : "\xef\xbf\xbd";
        else
            out += bytes;
    }
    return out + '"';
}

std::string word(const std::string &text)
{
    const auto is_plain = [](char letter) {
        return letter > ' ' && letter < 0x7f && letter != '"';
    };
    return !text.empty() && std::ranges::all_of(text, is_plain) ? text : in_quotes(text);
}

std::string digits(const Field &field, const char *if_unavailable)
{
    return field.number ? std::to_string(*field.number) : if_unavailable;
}

/// A record within a domain is indented, and does not repeat the domain's labels.
std::string line_for(const Record &record, size_t width)
{
    const bool inner = record.type != "domain" && record.find("domain");
    const std::string indent = inner ? "  " : "";
    std::string text;
    std::string line = indent + record.type;
    for (const Field &field : record.fields) {
        if ((inner && (field.name == "pid" || field.name == "domain")) ||
            (field.role == Role::note && field.text.empty()))
            continue;
        const std::string item =
            (line == indent + field.name ? "" : field.name + '=') +
            (field.is_text() ? word(field.text) : digits(field, "unavailable"));
        if (line.size() + 1 + item.size() > width)
            text += std::exchange(line, indent + "   ") + '\n';
        (line += ' ') += item;
    }
    return text + line + '\n';
}

std::string labels_of(const Record &record, bool with_notes)
{
    std::string labels;
    for (const Field &field : record.fields)
        if (field.role == Role::label || (with_notes && field.role == Role::note))
            labels += (labels.empty() ? "" : ",") + field.name + '=' + in_quotes(field.text, false);
    return '{' + labels + '}';
}

} // namespace

std::string as_text(const Records &records)
{
    const size_t width = isatty(STDOUT_FILENO) ? kTerminalWidth : SIZE_MAX;
    std::string text;
    for (const Record &record : records)
        text += line_for(record, width);
    return text;
}

std::string as_json(const Records &records)
{
    std::string text;
    for (const Record &record : records) {
        text += (text.empty() ? "{\"type\":\"" : ",{\"type\":\"") + record.type + '"';
        for (const Field &field : record.fields)
            text += ",\"" + field.name +
                    "\":" + (field.is_text() ? in_quotes(field.text) : digits(field, "null"));
        text += '}';
    }
    return '[' + text + "]\n";
}

std::string as_prometheus(const Records &records)
{
    // All samples of a metric must come together.
    std::map<std::string, std::string> metrics;
    const auto add = [&](const std::string &name, const char *type, const std::string &sample) {
        std::string &lines = metrics[name];
        lines += (lines.empty() ? "# TYPE " + name + ' ' + type + '\n' : "") + name + sample + '\n';
    };
    for (const Record &record : records) {
        const std::string prefix = "vcntr_" + record.type + '_';
        const std::string labels = labels_of(record, false);
        if (std::ranges::count(record.fields, Role::note, &Field::role) > 0)
            add(prefix + "info", "gauge", labels_of(record, true) + " 1");
        for (const Field &field : record.fields) {
            const bool total = field.role == Role::total;
            if (!field.is_text())
                add(prefix + field.name + (total ? "_total" : ""), total ? "counter" : "gauge",
                    labels + ' ' + digits(field, "NaN"));
        }
    }
    std::string text;
    for (const auto &[name, lines] : metrics)
        text += lines;
    return text;
}

} // namespace vcntr::stats
