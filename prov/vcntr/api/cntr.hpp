// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/counter/counter.hpp"
#include "vcntr/gpu/words.hpp"

namespace vcntr::api {

/// What a counter is opened with if the application gives no attributes.
inline fi_cntr_attr or_usual(const fi_cntr_attr *attr)
{
    fi_cntr_attr usual{};
    usual.wait_obj = FI_WAIT_UNSPEC;
    return attr ? *attr : usual;
}

class Cntr final : public Object<Cntr, fid_cntr, FI_CLASS_CNTR, FI_LOG_CNTR> {
public:
    Cntr(Domain &domain, const fi_cntr_attr &attr, void *context,
         const Placement::Wish *wish = nullptr, std::unique_ptr<gpu::Words> words = nullptr);
    ~Cntr();

    /// The counter behind an argument of that name. Throws unless it is one of the domain's.
    static Counter &counter_in(const Domain &domain, fid_cntr *handle, const char *name);

    const Domain &domain() const { return *domain_; }
    Counter &counter() { return *counter_; }

    int close();
    int control(int command, void *argument);
    int try_wait();
    void query(fi_vcntr_cntr_info &info);
    void arm_mirror(uint64_t threshold);
    void flush_mirror();
    int wait_on_stream(uint64_t threshold, CUstream stream);
    int add_on_stream(uint64_t value, CUstream stream);

private:
    template <uint64_t (Counter::*Read)(), uint64_t (Counter::*Known)() const>
    [[gnu::flatten]] static uint64_t read(fid_cntr *handle) noexcept;
    template <void (Counter::*Change)(uint64_t)>
    int update(uint64_t value);
    int wait(uint64_t threshold, int timeout);

    [[gnu::noinline]] void await_word() noexcept;
    gpu::Words &gpu_words() const;
    void require_no_stream();

    Use<Domain> domain_;
    Worker &worker_;
    std::unique_ptr<gpu::Words> gpu_words_;
    UnderLock<Counter> counter_;
    std::atomic<unsigned> updates_ = 0; ///< calls that wait for its word to move
};

} // namespace vcntr::api
