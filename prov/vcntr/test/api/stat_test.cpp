// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// fi_vcntr_stat, looking at the test's own processes and at a sysfs of its making.
#include "support/fixture.hpp"

#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace test;

namespace {

struct Output {
    bool has(const std::string &words) const { return text.find(words) != std::string::npos; }
    void expect(const std::string &words, Where where = {}) const
    {
        if (!has(words))
            fail(where, "there is no '" + words + "' in:\n" + text);
    }

    std::string text;
    int status;
};

Output run_stat(const std::string &arguments)
{
    const std::string command = "'" + build_directory() + "/fi_vcntr_stat' 2>&1 " + arguments;
    FILE *pipe = popen(command.c_str(), "r");
    CHECK(pipe != nullptr);
    Output output{};
    for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;)
        output.text += static_cast<char>(letter);
    const int status = pclose(pipe);
    CHECK(WIFEXITED(status));
    output.status = WEXITSTATUS(status);
    return output;
}

std::string about(pid_t pid = getpid())
{
    return " -p " + std::to_string(pid) + ' ';
}

// Until a publication has those words.
Output await_words(const std::string &arguments, const std::string &words, Where where = {})
{
    Output output = run_stat(arguments);
    for (const double end = now_ms() + patience_ms; !output.has(words) && now_ms() < end;
         sleep_ms(50))
        output = run_stat(arguments);
    output.expect(words, where);
    return output;
}

// A segment that no provider has written.
struct Forged {
    Forged() : fd(memfd_create("vcntr-stats", MFD_CLOEXEC)) {}
    ~Forged() { close(fd); }
    Forged(const Forged &) = delete;
    Forged &operator=(const Forged &) = delete;

    void hold(const std::string &bytes) const
    {
        OK(ftruncate(fd, 0));
        CHECK_EQ(pwrite(fd, bytes.data(), bytes.size(), 0), bytes.size());
    }

    static std::string sealed(const std::string &body)
    {
        uint64_t hash = 0xcbf29ce484222325;
        for (const char byte : body)
            hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
        return "vcntr-stats 1\t" + std::to_string(body.size()) + '\t' + std::to_string(hash) +
               '\n' + body;
    }

    int fd;
};

constexpr const char *sound_head = "domain\t@domain=1\t\"device=d\t#time_ns=1\n";

} // namespace

TEST(stat, it_lists_the_device_and_whether_that_has_counters)
{
    const Output output = run_stat("DEVICES");
    OK(output.status);
    output.expect(std::string("device shmverbs0 transport=") + (on_srd() ? "SRD" : "RC"));
    output.expect(device_has_counters() ? "completion_counters=yes" : "completion_counters=no");
    output.expect(!device_has_counters() ? "has no completion counters"
                  : on_srd()             ? "max_count=2147483647"
                                         : "max_count=18446744073709551615");
    output.expect("max_qps=");
}

TEST_ALL_MODES(stat, a_stuck_job_shows_its_counter_what_waits_and_its_peer)
{
    setenv("FI_VCNTR_STATS", " Traffic , PROVIDER ", 1);
    Node a({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_TRIGGER, .threading = FI_THREAD_SAFE}), b;
    for (int i = 0; i < 3; i++)
        transfer(b, a, Call::write, 1000).run();
    fid_cntr *arrived = a.counter(FI_REMOTE_WRITE);
    transfer(a, b, Call::writemsg).triggered_by(arrived, 70).post();
    const Background waiter([&] { return fi_cntr_wait(arrived, 5, -1); });

    const Output output = await_words(about() + "--json", "\"thread_threshold\":5");
    output.expect(R"("domain":"1","counter":"5","endpoints":"1")");
    output.expect(current_mode() == Mode::device ? R"("device_events":"FI_REMOTE_WRITE")"
                                                 : R"("host_events":"FI_REMOTE_WRITE")");
    output.expect(R"("value":3,"errors":0)");
    output.expect(
        R"("threads_waiting":1,"thread_threshold":5,"triggers_waiting":1,"trigger_threshold":70)");
    output.expect(
        R"("peer":"0","kind":"traffic","rdma_tx_bytes":null,"rdma_tx_packets":null,"rdma_rx_bytes":null)");
    await_words(about(), "peer=0 kind=traffic rdma_tx_bytes=3000")
        .expect("rdma_rx_bytes=unavailable");

    OK(fi_cntr_add(arrived, 2));
    OK(waiter.result());
    // A publication with the value 5 can be from before the waiter woke.
    OK(fi_cntr_add(arrived, 1));
    CHECK(!await_words(about(), "value=6").has("threads_waiting"));
}

TEST(stat, records_keep_their_fields_and_take_one_line_each)
{
    setenv("FI_VCNTR_STATS", "traffic", 1);
    Node a;
    unsetenv("FI_VCNTR_STATS");
    Node b;
    connect(a, b);
    await_words(about(), "scope=peer");

    // Leaves each field's name, with a quote if its value is text.
    const Output json = run_stat(about() + "devices processes --json" + R"sh( | sed -E '
        s/"type":"(\w+)"/\1/g; s/,"(\w+)":"[^"]*"/ \1"/g; s/,"(\w+)":\w+/ \1/g')sh");
    json.expect(std::string(R"({device device" transport" completion_counters" reason" port" )") +
                (device_has_counters() ? "max_counters max_count " : "") +
                "max_qps max_regions max_message_bytes}");
    json.expect(R"({domain pid" domain" device" command" age_ms})");
    json.expect(R"({counter pid" domain" counter" endpoints" device_events" host_events" )"
                R"(host_reason" value errors by_device by_host})");
    json.expect(R"({endpoint pid" domain" endpoint" address" qps" receives_posted})");
    for (const std::string labels : {"", R"(endpoint" )", R"(endpoint" peer" )"})
        json.expect(R"({set pid" domain" scope" )" + labels + R"(kind" rdma_tx_bytes )");

    const Output types = run_stat(about() + "| awk '{ print $1 }' | sort -u | xargs");
    CHECK(types.text == "counter domain endpoint set\n");
    const Output metrics = run_stat(about() + "--prometheus");
    for (const std::string scope : {"domain", "endpoint", "peer"})
        metrics.expect("scope=\"" + scope + '"');
    CHECK(!metrics.has("time_ns"));
}

TEST(stat, it_has_the_number_of_every_qp)
{
    setenv("FI_VCNTR_STATS", "all", 1);
    Node a;
    unsetenv("FI_VCNTR_STATS");
    Node b;
    connect(a, b);
    transfer(a, b, Call::writemsg).counted_by(a.open_cntr()).post();
    const auto listed = [] {
        const std::string text = await_words(about() + "--json", "\"tx_posted_bytes\":24").text;
        const size_t start = text.find("\"qps\":\"") + 7;
        const std::string numbers = text.substr(start, text.find('"', start) - start);
        return static_cast<uint64_t>(std::count(numbers.begin(), numbers.end(), ',') + 1);
    };
    // A lane can open after a publication.
    EVENTUALLY(listed() == a.device.stats().qps);
}

TEST(stat, statistics_are_off_by_default_and_go_with_the_domain)
{
    {
        Node a;
        const Output off = run_stat(about());
        CHECK(off.status == 1 && off.has("FI_VCNTR_STATS"));
        fid_vcntr_set *set = nullptr;
        OK(a.ops().set_open(a.domain, "traffic", "mine", &set));
        a.adopt(&set->fid);
        await_words(about(), "set scope=program set=1 name=mine kind=traffic");
    }
    CHECK_EQ(run_stat(about()).status, 1);
}

TEST(stat, the_refreshing_view_has_rates)
{
    setenv("FI_VCNTR_STATS", "traffic", 1);
    Node a, b;
    Transfer &write = transfer(a, b, Call::write, 1000).run();
    await_words(about(), "rdma_tx_bytes=1000");
    Output output{};
    const Background watcher([&] { return (output = run_stat(about() + "-w 0.6 -n 3")).status; });
    for (; !watcher.done(); sleep_ms(1))
        write.run();
    OK(watcher.result());
    uint64_t fastest = 0;
    const std::string field = "rdma_tx_bytes_per_s=";
    for (size_t at = 0; (at = output.text.find(field, at)) != std::string::npos;)
        fastest = std::max<uint64_t>(fastest, std::stoull(output.text.substr(at += field.size())));
    // It has written 1000 bytes, at most every millisecond.
    CHECK(fastest >= 1000 && fastest <= 1100000);
}

TEST(stat, names_stay_text)
{
    Domain owner;
    OK(prctl(PR_SET_NAME, "a\"b\\\x1b[2J"));
    fid_vcntr_set *set = nullptr;
    OK(owner.ops().set_open(owner.domain, "traffic", "x\"} 1\n\\t\t=\xff\xc3\xa9\xed\xa0\x80",
                            &set));
    owner.adopt(&set->fid);
    const std::string tail = "=\xef\xbf\xbd\xc3\xa9\xef\xbf\xbd\xef\xbf\xbd\xef\xbf\xbd\"";
    const Output json = await_words(about() + "--json", R"("name":"x\"} 1\n\\t\u0009)" + tail);
    json.expect(R"("command":"a\"b\\\u001b[2J")");
    const Output metrics = run_stat(about() + "--prometheus");
    metrics.expect(
        "# TYPE vcntr_set_rdma_tx_bytes_total counter\nvcntr_set_rdma_tx_bytes_total{pid=");
    metrics.expect(R"(name="x\"} 1\n\\t)"
                   "\xef\xbf\xbd" +
                   tail + ",kind=\"traffic\"} 0\n");
    CHECK(!run_stat(about()).has("\x1b") && !metrics.has("\x1b"));
}

TEST(stat, a_corrupt_segment_is_reported_beside_the_sound_ones)
{
    const Forged sound, corrupt;
    const std::string good =
        Forged::sealed(std::string(sound_head) + "counter\t@counter=1\t#value=42\n");
    sound.hold(good);
    std::vector<std::string> cases{good.substr(0, good.size() - 1),
                                   "vcntr-stats 2" + good.substr(13),
                                   "vcntr-stats 1\t18446744073709551615\t0\n",
                                   std::string(5000, '\xff'),
                                   good.substr(0, good.size() - 2) + "3\n",
                                   Forged::sealed("")};
    for (const char *line :
         {"counter\t#value=-1\n", "counter\t#va\"lue=1\n", "counter\t?value=1\n", "counter\t\t\n",
          "a{b\n", "port\n", "counter\t@pid=1\n", "counter\t#value=1\t#value=2\n"})
        cases.push_back(Forged::sealed(std::string(sound_head) + line));
    cases.push_back(Forged::sealed("domain\t@domain=1\t\"device=d\t#time_ns=\n"));
    for (const std::string &bytes : cases) {
        note_case(bytes);
        corrupt.hold(bytes);
        const Output output = run_stat(about());
        OK(output.status);
        output.expect("corrupt");
        output.expect("value=42");
    }
    OK(ftruncate(corrupt.fd, off_t{1} << 40U));
    run_stat(about()).expect("corrupt");
}

TEST(stat, it_survives_processes_that_exit_and_segments_that_shrink_as_it_reads)
{
    const std::string bytes =
        Forged::sealed(sound_head + std::string("set\t\"name=") + std::string(MiB, 'x') + '\n');
    const Background reader([] {
        int statuses = 0;
        for (int i = 0; i < 10; i++)
            statuses |= run_stat("processes >/dev/null").status;
        return statuses;
    });
    while (!reader.done()) {
        const pid_t child = fork();
        if (child == 0) {
            const int fd = memfd_create("vcntr-stats", 0);
            for (int i = 0; i < 10; i++)
                if (pwrite(fd, bytes.data(), bytes.size(), 0) < 0 || ftruncate(fd, 100) < 0)
                    _exit(1);
            _exit(0);
        }
        int status = -1;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    OK(reader.result());
}

TEST(stat, a_killed_job_leaves_nothing_and_a_reader_cannot_disturb_a_live_one)
{
    setenv("FI_VCNTR_STATS", "all", 1);
    Child job([](const Channel &parent) {
        Node a, b;
        parent.put(getpid());
        parent.await();
        connect(a, b);
        parent.await();
    });
    const auto pid = job.get<pid_t>();
    await_words(about(pid), "kind=traffic");
    size_t segments = 0;
    for (const auto &entry :
         std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/fd")) {
        std::error_code gone;
        if (std::filesystem::read_symlink(entry, gone) != "/memfd:vcntr-stats (deleted)")
            continue;
        segments++;
        CHECK(entry.status().permissions() == std::filesystem::perms::owner_read);
        std::filesystem::permissions(entry, std::filesystem::perms::owner_all);
        std::filesystem::resize_file(entry, 0);
    }
    CHECK_EQ(segments, 2);
    job.signal();
    await_words(about(pid), "tx_posted_bytes=16");
    job.kill();
    CHECK_EQ(run_stat(about(pid)).status, 1);
}

TEST(stat, a_forked_process_does_not_pass_for_the_job)
{
    setenv("FI_VCNTR_STATS", "all", 1);
    std::array<int, 2> lifeline{};
    OK(pipe2(lifeline.data(), O_CLOEXEC));
    pid_t helper = 0;
    {
        const Domain owner;
        await_words(about(), "kind=traffic");
        if ((helper = fork()) == 0) {
            close(lifeline[1]);
            char none = 0;
            _exit(static_cast<int>(read(lifeline[0], &none, 1)));
        }
        OK(run_stat(about()).status);
        CHECK_EQ(run_stat(about(helper)).status, 1);
    }
    // Only the helper has the segment now.
    CHECK(!run_stat("processes").has("pid=" + std::to_string(helper) + ' '));
    close(lifeline[1]);
    CHECK_EQ(waitpid(helper, nullptr, 0), helper);
}

TEST(stat, it_does_not_show_another_users_job_even_to_root)
{
    if (geteuid() != 0)
        skip("only root can be a second user");
    const Child job([](const Channel &parent) {
        const Forged made_as_root;
        made_as_root.hold(Forged::sealed(sound_head));
        parent.put(getpid());
        parent.await();
        OK(setuid(65534));
        OK(prctl(PR_SET_DUMPABLE, 1));
        const Forged own;
        own.hold(Forged::sealed(sound_head));
        parent.signal();
        parent.await();
    });
    const auto pid = job.get<pid_t>();
    OK(run_stat(about(pid)).status);
    job.signal();
    job.await();
    CHECK_EQ(run_stat(about(pid)).status, 1);
    job.signal();
}

TEST(stat, port_data_is_in_bytes_and_saturated_or_unreadable_counters_are_marked)
{
    std::string root = std::filesystem::temp_directory_path() / "vcntr-sysfs-XXXXXX";
    CHECK(mkdtemp(root.data()) != nullptr);
    const std::string port = root + "/class/infiniband/mlx5_0/ports/1/";
    for (const char *folder : {"counters/port_xmit_wait", "hw_counters"})
        std::filesystem::create_directories(port + folder);
    for (const auto &[file, text] : {std::pair{"counters/port_xmit_data", "1000"},
                                     {"counters/port_rcv_data", "4294967295"},
                                     {"counters/port_rcv_packets", "4294967296"},
                                     {"counters/symbol_error", "65535"},
                                     {"counters/link_downed", "N/A (no PMA)"},
                                     {"hw_counters/rx_write_requests", "65535"},
                                     {"hw_counters/lifespan", "10"}})
        std::ofstream(port + file) << text << '\n';
    setenv("SYSFS_PATH", root.c_str(), 1);
    const Output json = run_stat("ports --json"), metrics = run_stat("ports --prometheus");
    std::filesystem::remove_all(root);

    json.expect(
        R"("device":"mlx5_0","port":"1","group":"counters","counter":"port_xmit_bytes","count":4000,"state":"")");
    json.expect(R"("port_rcv_bytes","count":17179869180,"state":"saturated")");
    json.expect(R"("port_rcv_packets","count":4294967296,"state":"")");
    json.expect(R"("symbol_error","count":65535,"state":"saturated")");
    json.expect(R"("link_downed","count":null,"state":"unreadable")");
    json.expect(R"("port_xmit_wait","count":null,"state":"unreadable")");
    json.expect(R"("rx_write_requests","count":65535,"state":"")");
    CHECK(!json.has("lifespan"));
    metrics.expect("counter=\"link_downed\"} NaN\n");
}

TEST(stat, bad_arguments_are_refused_with_their_cause)
{
    for (const auto &[arguments, cause] : {std::pair{"flows", "'flows'"},
                                           {"-p x", "--pid"},
                                           {"-w 0", "--watch"},
                                           {"-w nan", "--watch"},
                                           {"-n 2", "--count"},
                                           {"--json --prometheus", "one of"},
                                           {"-w 1 -n 2 --prometheus", "--watch"},
                                           {"--xml", "--xml"}}) {
        const Output output = run_stat(arguments);
        CHECK_EQ(output.status, 2);
        output.expect(cause);
    }
    run_stat("devices >/dev/full").expect("cannot write");
}
