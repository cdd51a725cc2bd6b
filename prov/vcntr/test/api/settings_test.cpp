// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// FI_VCNTR_* settings.
#include "support/fixture.hpp"

using namespace test;

namespace {

int open_another_domain(const Domain &beside)
{
    fid_domain *domain = nullptr;
    const int result = fi_domain(beside.fabric, beside.info, &domain, nullptr);
    if (result == 0)
        OK(fi_close(&domain->fid));
    return result;
}

void expect_bad_values(const char *name, std::initializer_list<const char *> values)
{
    const Domain owner;
    for (const char *value : values) {
        note_case(std::string(name) + "=" + value);
        setenv(name, value, 1);
        clear_log();
        CHECK(Query().ask() < 0);
        CHECK(logged(name));
        REFUSED(open_another_domain(owner), -FI_EINVAL, name);
    }
}

} // namespace

TEST(settings, each_is_declared_with_help_text)
{
    OK(Query().ask());
    fi_param *params = nullptr;
    int count = 0;
    OK(fi_getparams(&params, &count));
    std::vector<std::string> missing{"FI_VCNTR_COUNTERS",       "FI_VCNTR_DEVICE",
                                     "FI_VCNTR_GID_INDEX",      "FI_VCNTR_PORT",
                                     "FI_VCNTR_PKEY",           "FI_VCNTR_SERVICE_LEVEL",
                                     "FI_VCNTR_TRAFFIC_CLASS",  "FI_VCNTR_TIMEOUT",
                                     "FI_VCNTR_MR_CACHE_LIMIT", "FI_VCNTR_UNEXPECTED_LIMIT",
                                     "FI_VCNTR_POOL_LIMIT",     "FI_VCNTR_STATS",
                                     "FI_VCNTR_TRIGGER_LIMIT",  "FI_VCNTR_CONNECTION_LIMIT",
                                     "FI_VCNTR_SHARED_MEMORY",  "FI_VCNTR_PUSH_LIMIT",
                                     "FI_VCNTR_TRUST_PEERS"};
    for (int i = 0; i < count; i++)
        if (std::strlen(params[i].help_string) > 0)
            std::erase(missing, params[i].name);
    fi_freeparams(params);
    CHECK(missing.empty());
}

TEST(settings, bad_push_limit_is_refused)
{
    expect_bad_values("FI_VCNTR_PUSH_LIMIT", {"-1", "65537", "64k"});
}

TEST(settings, bad_trust_peers_is_refused)
{
    expect_bad_values("FI_VCNTR_TRUST_PEERS", {"maybe", "2"});
}

TEST(settings, counters_takes_any_letter_case_and_stray_spaces)
{
    need_counters();
    for (const auto &[value, by_device] : {std::pair{"HOST", false},
                                           {" Device ", true},
                                           {"host\t", false},
                                           {" aUTO", true},
                                           {"", true}}) {
        note_case(value);
        setenv("FI_VCNTR_COUNTERS", value, 1);
        const Node a;
        CHECK_EQ(a.who_counts(a.counter(FI_WRITE)).device_events, by_device ? FI_WRITE : 0);
    }
}

TEST(settings, timeout_and_device_take_their_whole_range_and_stray_spaces)
{
    setenv("FI_VCNTR_DEVICE", " SHMverbs0 ", 1);
    for (const char *value : {"1", " 250 ", "3600000", ""}) {
        setenv("FI_VCNTR_TIMEOUT", value, 1);
        const Node a;
    }
    CHECK(log_is_empty());
}

TEST(settings, bad_counters_value_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_COUNTERS", {"gpu", "devic", "device,host", "1"});
}

TEST(settings, bad_timeout_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_TIMEOUT",
                      {"0", "-1", "3600001", "soon", "10s", "1.5", "1 2", "99999999999999999999"});
}

TEST(settings, bad_cache_limit_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_MR_CACHE_LIMIT", {"-1", "1G", "1048577"});
}

TEST(settings, bad_unexpected_limit_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_UNEXPECTED_LIMIT", {"-1", "none", "1048577"});
}

TEST(settings, bad_pool_limit_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_POOL_LIMIT", {"-1", "65", "many"});
    unsetenv("FI_VCNTR_POOL_LIMIT");
    expect_bad_values("FI_VCNTR_CONNECTION_LIMIT", {"0", "1", "16777217", "none"});
    unsetenv("FI_VCNTR_CONNECTION_LIMIT");
    expect_bad_values("FI_VCNTR_SHARED_MEMORY", {"2", "sometimes"});
}

TEST(settings, bad_trigger_limit_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_TRIGGER_LIMIT", {"-1", "99999999999", "none"});
}

TEST(settings, bad_stats_value_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_STATS", {"flows", "traffic provider", "traffic,,provider", "1"});
}

TEST(settings, bad_port_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_PORT", {"0", "-1", "256", "first"});
}

TEST(settings, bad_gid_index_is_refused_by_name)
{
    expect_bad_values("FI_VCNTR_GID_INDEX", {"-1", "256", "v2"});
}

TEST(settings, bad_pkey_service_level_and_traffic_class_are_refused_by_name)
{
    expect_bad_values("FI_VCNTR_PKEY", {"0", "0x8000", "0x", "0x10000", "ffff", "-1"});
    unsetenv("FI_VCNTR_PKEY");
    expect_bad_values("FI_VCNTR_SERVICE_LEVEL", {"-1", "16", "low"});
    unsetenv("FI_VCNTR_SERVICE_LEVEL");
    expect_bad_values("FI_VCNTR_TRAFFIC_CLASS", {"-1", "256", "af31"});
}

TEST(settings, port_and_gid_are_taken_if_the_device_has_them_and_named_if_not)
{
    for (const auto &[name, present] :
         {std::pair{"FI_VCNTR_PORT", " 1 "}, {"FI_VCNTR_GID_INDEX", "0 "}}) {
        setenv(name, "200", 1);
        clear_log();
        CHECK_EQ(Query().ask(), -FI_ENODATA);
        CHECK(logged(name));
        setenv(name, present, 1);
        OK(Query().ask());
    }
}

TEST(settings, unknown_device_is_refused_by_name)
{
    setenv("FI_VCNTR_DEVICE", "no_such_device", 1);
    CHECK(Query().ask() < 0);
    CHECK(logged("FI_VCNTR_DEVICE") && logged("no_such_device"));
}

TEST(settings, device_counting_is_refused_on_a_device_without_counters)
{
    const Domain owner({.mode = Mode::plain});
    setenv("FI_VCNTR_COUNTERS", "device", 1);
    CHECK(Query().ask() < 0);
    CHECK(logged("FI_VCNTR_COUNTERS"));
    clear_log();
    CHECK(open_another_domain(owner) < 0);
    CHECK(logged("FI_VCNTR_COUNTERS"));
}

TEST_ALL_MODES(settings, correct_use_logs_no_warning)
{
    {
        Node a, b;
        for (const auto [call, size] : cases(all_calls, some_sizes))
            transfer(a, b, call, size).run();
    }
    CHECK(log_is_empty());
}
