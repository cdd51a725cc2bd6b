// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/stats/record.hpp"

#include "util/setting.hpp"

namespace vcntr::stats {
namespace {

constexpr std::string_view kMagic = "vcntr-stats 1";
/// These stand in text as a backslash and the letter at the same place.
constexpr std::string_view kSpecial = "\\\t\n";
constexpr std::string_view kEscapes = "\\tn";

/// FNV-1a
uint64_t checksum(std::string_view bytes)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (const char byte : bytes)
        hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    return hash;
}

/// Takes what comes before the separator off the front, and the separator too.
std::string_view take(std::string_view &rest, char separator)
{
    const std::string_view piece = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(piece.size() + 1, rest.size()));
    return piece;
}

std::optional<uint64_t> number_in(std::string_view text)
{
    return util::number_in(text, 0, UINT64_MAX);
}

bool is_name(std::string_view text)
{
    return !text.empty() && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == text.npos;
}

std::optional<Field> decode_field(std::string_view text)
{
    const std::string_view head = take(text, '=');
    if (head.empty() || !is_name(head.substr(1)))
        return std::nullopt;
    Field field{static_cast<Field::Role>(head.front()), std::string(head.substr(1))};
    if (field.role == Field::Role::total || field.role == Field::Role::level) {
        field.number = number_in(text);
        return field.number || text.empty() ? std::optional(field) : std::nullopt;
    }
    if (!field.is_text())
        return std::nullopt;
    for (size_t at = 0; at < text.size(); ++at) {
        const bool escaped = text[at] == '\\' && at + 1 < text.size();
        const size_t which = escaped ? kEscapes.find(text[++at]) : kEscapes.npos;
        field.text += which != kEscapes.npos ? kSpecial[which] : text[at];
    }
    return field;
}

} // namespace

Record &Record::label(std::string name, std::string text)
{
    fields.push_back({Field::Role::label, std::move(name), std::move(text)});
    return *this;
}

Record &Record::note(std::string name, std::string text)
{
    fields.push_back({Field::Role::note, std::move(name), std::move(text)});
    return *this;
}

Record &Record::total(std::string name, std::optional<uint64_t> number)
{
    fields.push_back({Field::Role::total, std::move(name), {}, number});
    return *this;
}

Record &Record::level(std::string name, std::optional<uint64_t> number)
{
    fields.push_back({Field::Role::level, std::move(name), {}, number});
    return *this;
}

const Field *Record::find(std::string_view name) const
{
    const auto found = std::ranges::find(fields, name, &Field::name);
    return found != fields.end() ? &*found : nullptr;
}

std::string encode(const Records &records)
{
    std::string body;
    for (const Record &record : records) {
        body += record.type;
        for (const Field &field : record.fields) {
            ((body += '\t') += static_cast<char>(field.role)).append(field.name) += '=';
            if (field.number)
                body += std::to_string(*field.number);
            for (const char letter : field.text) {
                const size_t which = kSpecial.find(letter);
                body += which != kSpecial.npos ? std::string{'\\', kEscapes[which]}
                                               : std::string{letter};
            }
        }
        body += '\n';
    }
    return std::string(kMagic) + '\t' + std::to_string(body.size()) + '\t' +
           std::to_string(checksum(body)) + '\n' + body;
}

std::optional<Records> decode(std::string_view bytes)
{
    constexpr size_t kMaxFields = 64;
    if (take(bytes, '\t') != kMagic)
        return std::nullopt;
    const std::optional<uint64_t> size = number_in(take(bytes, '\t'));
    const std::optional<uint64_t> sum = number_in(take(bytes, '\n'));
    if (!size || *size > bytes.size() || sum != checksum(bytes = bytes.substr(0, *size)))
        return std::nullopt;

    Records records;
    while (!bytes.empty()) {
        std::string_view line = take(bytes, '\n');
        Record &record = records.emplace_back(Record{std::string(take(line, '\t'))});
        if (!is_name(record.type))
            return std::nullopt;
        while (!line.empty()) {
            std::optional<Field> field = decode_field(take(line, '\t'));
            if (!field || record.find(field->name) || record.fields.size() == kMaxFields)
                return std::nullopt;
            record.fields.push_back(std::move(*field));
        }
    }
    return records;
}

} // namespace vcntr::stats
