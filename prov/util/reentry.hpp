// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <utility>

namespace util {

/// Sets a flag for a scope, so that a function can tell that its own callees have called it again.
class Reentry {
public:
    explicit Reentry(bool &flag) : flag_(flag), nested_(std::exchange(flag, true)) {}
    Reentry(const Reentry &) = delete;
    Reentry &operator=(const Reentry &) = delete;
    ~Reentry() { flag_ = nested_; }

    bool nested() const { return nested_; }

private:
    bool &flag_;
    bool nested_;
};

} // namespace util
