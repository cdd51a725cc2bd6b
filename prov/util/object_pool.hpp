// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace util {

/// Makes objects in memory that it keeps for reuse. It destroys those that are left at its own end.
template <class T>
class ObjectPool {
public:
    struct Destroy {
        void operator()(T *object) const { pool->destroy(*object); }
        ObjectPool *pool = nullptr;
    };
    /// Holds an object during set-up that can fail.
    using Owned = std::unique_ptr<T, Destroy>;

    ObjectPool() = default;
    ObjectPool(const ObjectPool &) = delete;
    ObjectPool &operator=(const ObjectPool &) = delete;
    ~ObjectPool()
    {
        for (const auto &block : blocks_)
            for (size_t index = 0; index < kPerBlock; ++index)
                if (block[index].used)
                    destroy(block[index].object);
    }

    size_t size() const { return blocks_.size() * kPerBlock - free_count_; }

    /// After this, the next `count` objects need no memory.
    void reserve(size_t count)
    {
        while (free_count_ < count)
            grow();
    }

    template <class... Args>
    Owned make(Args &&...args)
    {
        reserve(1);
        Slot &slot = *free_;
        ASAN_UNPOISON_MEMORY_REGION(&slot.object, sizeof(T));
        new (&slot.object) T(std::forward<Args>(args)...);
        slot.used = true;
        free_ = slot.next;
        --free_count_;
        return Owned(&slot.object, {this});
    }

    void destroy(T &object)
    {
        object.~T();
        give_back(reinterpret_cast<Slot &>(object));
    }

    /// Frees the blocks of memory that have no object in them.
    void shrink()
    {
        std::erase_if(blocks_, [](const auto &block) {
            return std::none_of(&block[0], &block[0] + kPerBlock,
                                [](const Slot &slot) { return slot.used; });
        });
        free_ = nullptr;
        free_count_ = 0;
        for (const auto &block : blocks_)
            for (Slot &slot : std::span(block.get(), kPerBlock))
                if (!slot.used)
                    give_back(slot);
    }

private:
    static constexpr size_t kPerBlock = 64;

    struct Slot {
        // NOLINTBEGIN(modernize-use-equals-default): the defaults are deleted, for the union
        Slot() {}
        ~Slot() {}
        // NOLINTEND(modernize-use-equals-default)
        union {
            T object;
        };
        Slot *next = nullptr;
        bool used = false;
    };

    [[gnu::noinline, gnu::cold]] void grow()
    {
        for (Slot &slot :
             std::span(blocks_.emplace_back(std::make_unique<Slot[]>(kPerBlock)).get(), kPerBlock))
            give_back(slot);
    }

    void give_back(Slot &slot)
    {
        ASAN_POISON_MEMORY_REGION(&slot.object, sizeof(T));
        slot.used = false;
        slot.next = std::exchange(free_, &slot);
        ++free_count_;
    }

    std::vector<std::unique_ptr<Slot[]>> blocks_;
    Slot *free_ = nullptr;
    size_t free_count_ = 0;
};

} // namespace util
