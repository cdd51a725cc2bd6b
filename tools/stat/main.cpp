// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// fi_vcntr_stat(1): its options, and the refreshing view.
#include "stat.hpp"

#include "util/clock.hpp"
#include "util/setting.hpp"

#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include <getopt.h>
#include <unistd.h>

namespace vcntr::stats {
namespace {

constexpr const char *kUsage =
    "usage: fi_vcntr_stat [OPTION...] [devices] [processes] [ports]\n"
    "\n"
    "Shows those parts, or all three. A process shows if it runs with FI_VCNTR_STATS=all.\n"
    "\n"
    "  -p, --pid PID        only that process\n"
    "  -w, --watch SECONDS  again at that interval, with rates\n"
    "  -n, --count N        only N times\n"
    "      --json           as one JSON array each time\n"
    "      --prometheus     as Prometheus metrics, without --watch\n"
    "  -h, --help           print this text\n";

struct Options {
    bool shows(const char *part) const { return parts.empty() || parts.contains(part); }

    std::set<std::string> parts;
    std::optional<uint64_t> pid;
    std::optional<double> interval;
    std::optional<uint64_t> count;
    std::string (*print)(const Records &) = as_text;
};

[[noreturn]] void misuse(const std::string &what)
{
    std::fprintf(stderr, "%s%s", what.empty() ? "" : ("fi_vcntr_stat: " + what + "\n").c_str(),
                 kUsage);
    std::exit(2);
}

uint64_t whole_number(const std::string &option)
{
    const std::optional<uint64_t> number = util::number_in(util::normalised(optarg), 1, INT32_MAX);
    if (!number)
        misuse(option + " takes a whole number from 1, not '" + optarg + "'");
    return *number;
}

double seconds()
{
    const std::string text = util::normalised(optarg);
    char *end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (*end != '\0' || !(number >= 0.25 && number <= 86400))
        misuse(std::string("--watch takes from 0.25 to 86400 seconds, not '") + optarg + "'");
    return number;
}

Options parse(int argc, char **argv)
{
    constexpr std::array<option, 7> kLong{{{"pid", required_argument, nullptr, 'p'},
                                           {"watch", required_argument, nullptr, 'w'},
                                           {"count", required_argument, nullptr, 'n'},
                                           {"json", no_argument, nullptr, 'J'},
                                           {"prometheus", no_argument, nullptr, 'P'},
                                           {"help", no_argument, nullptr, 'h'},
                                           {}}};
    Options options;
    for (int letter = 0;
         (letter = getopt_long(argc, argv, "p:w:n:h", kLong.data(), nullptr)) != -1;) {
        switch (letter) {
        case 'p':
            options.pid = whole_number("--pid");
            break;
        case 'w':
            options.interval = seconds();
            break;
        case 'n':
            options.count = whole_number("--count");
            break;
        case 'J':
        case 'P':
            if (options.print != as_text)
                misuse("give one of --json and --prometheus, once");
            options.print = letter == 'J' ? as_json : as_prometheus;
            break;
        case 'h':
            std::fputs(kUsage, stdout);
            std::exit(EXIT_SUCCESS);
        default:
            misuse("");
        }
    }
    for (int index = optind; index < argc; ++index) {
        const std::string part = util::normalised(argv[index]);
        if (part != "devices" && part != "processes" && part != "ports")
            misuse(std::string("no part is named '") + argv[index] + "'");
        options.parts.insert(part);
    }
    if (options.pid && options.parts.empty())
        options.parts = {"processes"};
    if (options.count && !options.interval)
        misuse("--count needs --watch");
    // An exposition has each metric once, so one that followed another would spoil it.
    if (options.interval && options.print == as_prometheus)
        misuse("--watch does not go with --prometheus: run it once for each scrape");
    return options;
}

/// By a record's type and labels and a field's name: a number, and when it was so in nanoseconds.
using History = std::map<std::string, std::pair<uint64_t, uint64_t>>;

/// Adds a rate for each total that has one in `history`, and brings that up to date.
void add_rates(Records &records, History &history)
{
    const uint64_t now = std::chrono::nanoseconds(util::Clock::now().time_since_epoch()).count();
    History next;
    uint64_t published = now;
    for (Record &record : records) {
        if (const Field *time = record.type == "domain" ? record.find("time_ns") : nullptr)
            published = time->number.value_or(now);
        const uint64_t time = record.find("domain") ? published : now;
        std::string key = record.type;
        for (const Field &field : record.fields)
            key += field.role == Field::Role::label ? field.name + '\0' + field.text + '\0' : "";

        for (const Field &field : std::exchange(record.fields, {})) {
            record.fields.push_back(field);
            if (field.role != Field::Role::total || !field.number)
                continue;
            next[key + field.name] = {*field.number, time};
            const auto last = history.find(key + field.name);
            // A set that has been cleared, or a process that has stopped, has no rate.
            if (last == history.end() || *field.number < last->second.first ||
                time <= last->second.second)
                continue;
            const long double rate =
                1e9L * (*field.number - last->second.first) / (time - last->second.second);
            record.level(field.name + "_per_s",
                         static_cast<uint64_t>(std::min<long double>(rate, INT64_MAX)));
        }
    }
    history = std::move(next);
}

void show(const Options &options, const Records &devices, History &history)
{
    Records records = devices;
    if (options.shows("processes"))
        add_processes(records, options.pid);
    const bool no_process = options.shows("processes") && records.size() == devices.size();
    if (options.pid && no_process)
        throw std::runtime_error("process " + std::to_string(*options.pid) +
                                 " is not one of yours with statistics on: see FI_VCNTR_STATS");
    if (options.shows("ports"))
        add_ports(records);
    if (options.print != as_prometheus)
        add_rates(records, history);
    for (Record &record : records)
        std::erase_if(record.fields, [](const Field &field) { return field.name == "time_ns"; });

    std::string text = options.print(records);
    if (options.print == as_text && options.interval)
        text = isatty(STDOUT_FILENO) ? "\033[H\033[2J" + text : text + '\n';
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
        throw std::runtime_error(std::string("cannot write: ") + std::strerror(errno));
    if (options.print == as_text && no_process)
        std::fputs("None of your processes has statistics on: run one with FI_VCNTR_STATS=all.\n",
                   stderr);
}

} // namespace

} // namespace vcntr::stats

int main(int argc, char **argv)
try {
    using namespace vcntr::stats;
    const Options options = parse(argc, argv);
    Records devices;
    if (options.shows("devices"))
        add_devices(devices);
    History history;
    for (uint64_t shown = 1;; ++shown) {
        show(options, devices, history);
        if (!options.interval || shown == options.count)
            return EXIT_SUCCESS;
        std::this_thread::sleep_for(std::chrono::duration<double>(*options.interval));
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "fi_vcntr_stat: %s\n", error.what());
    return EXIT_FAILURE;
}
