// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// [[likely]] and [[unlikely]], for one term of a condition. Each jump that is taken counts on a
// short path.
#pragma once

namespace util {

[[gnu::always_inline]] inline bool usually(bool condition)
{
    return __builtin_expect(condition, true);
}

[[gnu::always_inline]] inline bool seldom(bool condition)
{
    return __builtin_expect(condition, false);
}

} // namespace util
