# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Reads a C header that clang-format has laid out. Writes a program that prints the value of each
# of its enumerators, and the layout of each of its structures.

BEGIN {
    print "#include <stddef.h>"
    print "#include <stdio.h>"
    print "#define SHOW(value) printf(\"%s = %lld\\n\", #value, (long long)(value));"
    print "#define MEMBER(type, name) SHOW(offsetof(type, name)) SHOW(sizeof(((type *)0)->name))"
    print "int main(void) {"
}

{ sub(/\/\*.*\*\//, "") }

/^enum.*\{/ { in_enum = 1 }
in_enum {
    for (rest = $0; match(rest, /[A-Z][A-Z0-9]*_[A-Z0-9_]+/); rest = substr(rest, RSTART + RLENGTH))
        print "SHOW(" substr(rest, RSTART, RLENGTH) ")"
    in_enum = !/\};/
    next
}

/^struct [A-Za-z0-9_]+ \{/ {
    type = "struct " $2
    print "SHOW(sizeof(" type ")) SHOW(_Alignof(" type "))"
    next
}
/^\};/ { type = "" }

# The members of an inner structure wait for its name.
type && /\{/ { inner = 1; waiting = 0 }
type && match($0, /[A-Za-z0-9_]+(\[.*\])?;/) {
    name = substr($0, RSTART)
    sub(/[[;].*/, "", name)
    if (inner && !/\}/) {
        members[++waiting] = name
        next
    }
    print "MEMBER(" type ", " name ")"
    for (i = 1; inner && i <= waiting; i++)
        print "MEMBER(" type ", " name "." members[i] ")"
    inner = 0
}

END { print "}" }
