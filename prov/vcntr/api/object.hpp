// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// C++ objects behind libfabric's C tables.
#pragma once

#include "util/enum.hpp"
#include "vcntr/base/log.hpp"

#include <atomic>
#include <cinttypes>
#include <memory>
#include <type_traits>
#include <utility>

namespace vcntr::api {

using util::number;

/// `Thunk<&T::member>::call` is a table entry for that member. Its first parameter is whichever
/// pointer to the object's fid the table has. An exception is logged and becomes the result.
template <auto Member>
struct Thunk;

template <class T, class Result, class... Args, Result (T::*Member)(Args...)>
struct Thunk<Member> {
    template <class Handle>
    static Result call(Handle *handle, Args... args) noexcept
    {
        static_assert(!std::is_unsigned_v<Result>, "an error code would pass for a count");
        try {
            return (static_cast<T *>(reinterpret_cast<typename T::Fid *>(handle))->*Member)(
                args...);
        } catch (const std::exception &) {
            const int code = report_exception(T::kSubsystem);
            if constexpr (std::is_pointer_v<Result>)
                return nullptr;
            else
                return code;
        }
    }
};

/// Converts to any table entry, which then returns -FI_ENOSYS.
inline constexpr struct Unsupported {
    template <class Result, class... Args>
    using Entry = Result (*)(Args...);

    template <class Result, class... Args>
    constexpr operator Entry<Result, Args...>() const
    {
        return [](Args...) -> Result { return refuse(FI_ENOSYS, "vcntr does not have this call"); };
    }
} unsupported;

/// Sets each of the entries to return -FI_ENOSYS.
constexpr void lack(auto &...entries)
{
    ((entries = unsupported), ...);
}

/// A table with its size set, for `fill` to add the entries to.
template <class Table, class Fill>
constexpr Table make_table(Fill fill)
{
    Table table{};
    table.size = sizeof(Table);
    fill(table);
    return table;
}

/// The base of every object `Self`, which hides those of the fi_ops members that it supports.
template <class Self, class FidType, size_t Class, fi_log_subsys Subsystem>
class Object : public FidType {
public:
    using Fid = FidType;
    static constexpr fi_log_subsys kSubsystem = Subsystem;

    Object(const Object &) = delete;
    Object &operator=(const Object &) = delete;

    /// The object behind a fid, or null if that is not one of ours of this class.
    static Self *of(struct fid *handle)
    {
        return handle && handle->ops == fid_ops()
                   ? static_cast<Self *>(reinterpret_cast<Fid *>(handle))
                   : nullptr;
    }

    int close()
    {
        require_unused();
        delete static_cast<Self *>(this);
        return 0;
    }
    int bind(struct fid * /*other*/, uint64_t /*flags*/)
    {
        throw Error(FI_ENOSYS, "nothing can be bound to this object");
    }
    int control(int command, void * /*argument*/)
    {
        throw Error(FI_ENOSYS, "this object has no control command %d", command);
    }
    int open_ops(const char *name, uint64_t /*flags*/, void ** /*ops*/, void * /*context*/)
    {
        throw Error(FI_ENOSYS, "this object has no interface \"%s\"", name ? name : "");
    }

    /// How many other objects depend on it.
    std::atomic<unsigned> users = 0;

protected:
    explicit Object(void *context) : Fid{} { this->fid = {Class, context, fid_ops()}; }
    ~Object() = default;

    void require_unused() const
    {
        if (users > 0)
            throw Error(FI_EBUSY, "cannot close it: %u open objects depend on it", users.load());
    }

private:
    static fi_ops *fid_ops()
    {
        static constinit fi_ops ops = make_table<fi_ops>([](fi_ops &table) {
            table.close = Thunk<&Self::close>::call;
            table.bind = Thunk<&Self::bind>::call;
            table.control = Thunk<&Self::control>::call;
            table.ops_open = Thunk<&Self::open_ops>::call;
            if constexpr (requires { &Self::print; })
                table.tostr = [](const struct fid *handle, char *buffer, size_t size) {
                    return Thunk<&Self::print>::call(const_cast<struct fid *>(handle), buffer,
                                                     size);
                };
        });
        return &ops;
    }
};

struct Release {
    template <class T>
    void operator()(T *object) const
    {
        --object->users;
    }
};

/// Keeps an object from being closed.
template <class T>
using Use = std::unique_ptr<T, Release>;

template <class T>
Use<T> use(T &object)
{
    ++object.users;
    return Use<T>(&object);
}

/// What an argument points to. Throws FI_EINVAL for null.
template <class T>
T &given(T *pointer, const char *name)
{
    if (!pointer)
        throw Error(FI_EINVAL, "%s is NULL", name);
    return *pointer;
}

/// Throws FI_EBADFLAGS unless all the flags are among the allowed.
inline void require_flags(uint64_t flags, uint64_t allowed, const char *of)
{
    if (flags & ~allowed)
        throw Error(FI_EBADFLAGS, "flags 0x%" PRIx64 " are not supported for %s", flags & ~allowed,
                    of);
}

/// Creates an object and hands it to the application.
template <class T, class... Args>
int open(typename T::Fid **result, Args &&...args)
{
    typename T::Fid *&place = given(result, "the place for the new object");
    place = new T(std::forward<Args>(args)...);
    return 0;
}

} // namespace vcntr::api
