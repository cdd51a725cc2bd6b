// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/shard.hpp"
#include "vcntr/api/waiting.hpp"

namespace vcntr::api {

/// The parts of a CQ or a counter: one `T` in each shard that it is used in.
///
/// It starts with a part in the main shard. If its first use is in another, the part there takes
/// that one's place. Any later part is added to the list, which readers walk with no lock.
template <class T>
class Parts {
public:
    struct Part {
        template <class... Args>
        explicit Part(Shard &in, Args &&...args)
            : shard(in), worker(in.worker()), object(worker, std::forward<Args>(args)...)
        {}

        Part *next() const { return link.load(std::memory_order_acquire); }

        std::atomic<Part *> link = nullptr;
        Shard &shard;
        Worker &worker;
        UnderLock<T> object;
    };

    /// The arguments are those of a `T`, after its worker.
    template <class... Args>
    explicit Parts(Shard &main, Args &&...args) : main_(main, std::forward<Args>(args)...)
    {}

    /// It is always there, though not always in the list.
    Part &main() { return main_; }
    Part &first() const { return *first_.load(std::memory_order_acquire); }
    /// The same, but it stays the first. This is for a call that leaves something in it.
    Part &settled_first()
    {
        if (!settled_) {
            const util::Guard guard(main_.worker.lock());
            settled_ = true;
        }
        return first();
    }
    /// Whether that is the only part in the list.
    bool is_sole(const Part &part) const { return &part == &first() && !part.next(); }

    /// Visits those in the list, each under its lock.
    template <class Visit>
    void for_each(Visit visit)
    {
        for (Part *part = &first(); part; part = part->next()) {
            const util::Guard guard(part->worker.lock());
            visit(*part);
        }
    }
    /// Visits all that there are, with no lock. No other thread may be adding one.
    template <class Visit>
    void for_all(Visit visit)
    {
        visit(main_);
        for (const std::unique_ptr<Part> &part : others_)
            visit(*part);
    }

    /// Null if the list has none there. It needs that shard's lock.
    T *find(const Shard &shard)
    {
        Part *part = &first();
        while (part && &part->shard != &shard)
            part = part->next();
        if (part == &main_)
            settled_.store(true, std::memory_order_release);
        return part ? &*part->object : nullptr;
    }

    /// Adds the part if it is missing. It takes the locks itself.
    template <class... Args>
    T &in(Shard &shard, Args &&...args)
    {
        const std::lock_guard alone(mutex_);
        {
            const util::Guard guard(shard.worker().lock());
            if (T *known = find(shard))
                return *known;
        }
        Part &part = shard.index == 0 ? main_ : make(shard, std::forward<Args>(args)...);
        enlist(part);
        for_all([&](Part &other) {
            const util::Guard guard(other.worker.lock());
            if (!is_sole(other))
                other.object->supersede();
        });
        return *part.object;
    }

    /// Keeps it in the main shard alone from now on. Returns false if it is elsewhere already. It
    /// needs that shard's lock.
    bool pin()
    {
        if (is_sole(main_))
            settled_ = pinned_ = true;
        return pinned_;
    }
    /// Throws if it is pinned.
    void require_movable() const
    {
        if (pinned_)
            throw Error(FI_EOPNOTSUPP,
                        "a counter with a word or with deferred work serves a context that has a "
                        "lock of its own only in a domain with FI_TRIGGER, where none has");
    }

    /// The one descriptor of all parts.
    int fd()
    {
        const std::lock_guard alone(mutex_);
        const int result = main_.object->fd();
        for (const std::unique_ptr<Part> &part : others_)
            part->object->share_fd_of(*main_.object);
        return result;
    }

    /// What fi_trywait() returns.
    int try_wait()
    {
        int result = 0;
        bool clears = true; // only the first may, or it would undo another's signal
        for_each([&](Part &part) {
            result = std::min(result, part.object->try_wait(std::exchange(clears, false)));
        });
        return result;
    }

private:
    template <class... Args>
    Part &make(Shard &shard, Args &&...args)
    {
        require_movable();
        auto part = std::make_unique<Part>(shard, std::forward<Args>(args)...);
        part->object->share_fd_of(*main_.object);
        return *others_.emplace_back(std::move(part));
    }

    void enlist(Part &part)
    {
        const util::Guard guard(main_.worker.lock());
        require_movable();
        Part *last = &first();
        while (last->next())
            last = last->next();
        (settled_ ? last->link : first_) = &part;
        settled_ = true;
    }

    std::atomic<Part *> first_ = &main_;
    Part main_;
    // These two change under the main shard's lock.
    std::atomic<bool> settled_ = false; ///< the first part stays the first
    std::atomic<bool> pinned_ = false;
    std::mutex mutex_; ///< guards `others_`, and is taken before any shard's lock
    std::vector<std::unique_ptr<Part>> others_;
};

} // namespace vcntr::api
