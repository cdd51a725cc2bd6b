// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/api/parts.hpp"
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
    static Cntr &given_in(const Domain &domain, fid_cntr *handle, const char *name);
    /// The same for a trigger, which needs all of it in the main shard. It needs that one's lock.
    static Counter &for_triggers(const Domain &domain, fid_cntr *handle, const char *name);

    const Domain &domain() const { return *domain_; }
    Counter &main() { return *counter_; }
    /// Its part in that shard. It takes the locks itself.
    Counter &in(Shard &shard);
    /// The same under that shard's lock. If it returns null, a chore makes the part.
    Counter *find_or_make(Shard &shard);

    int close();
    int control(int command, void *argument);
    int try_wait() { return parts_.try_wait(); }
    void query(fi_vcntr_cntr_info &info);
    void arm_mirror(uint64_t threshold);
    void flush_mirror();
    /// Throws unless it is a GPU counter.
    gpu::Words &gpu_words() const;
    int wait_on_stream(uint64_t threshold, CUstream stream);
    int add_on_stream(uint64_t value, CUstream stream);

private:
    using Part = Parts<Counter>::Part;

    template <uint64_t (Counter::*Read)(), uint64_t (Counter::*Known)() const>
    [[gnu::flatten]] static uint64_t read(fid_cntr *handle) noexcept;
    template <void (Counter::*Change)(uint64_t)>
    int update(uint64_t value);
    template <void (Counter::*Change)(uint64_t)>
    void update_part(Part &part, uint64_t value);
    int wait(uint64_t threshold, int timeout);
    [[gnu::noinline]] uint64_t sum_of(uint64_t (Counter::*get)());
    int wait_for_sum(uint64_t threshold, int timeout);

    [[gnu::noinline]] void await_word() noexcept;
    void require_no_stream();

    Use<Domain> domain_;
    Worker &worker_; ///< of the main shard, which has all of a counter with a word
    std::unique_ptr<gpu::Words> gpu_words_;
    Parts<Counter> parts_;
    Counter *const counter_ = &*parts_.main().object;
    std::atomic<unsigned> updates_ = 0; ///< calls that wait for its word to move
};

} // namespace vcntr::api
