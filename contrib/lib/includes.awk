# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# usage: awk -f includes.awk TABLE SOURCE...
# Prints each #include of one source by another that the table does not allow, and fails if it does.

function folder_of(path) { sub(/\/[^\/]*$/, "", path); return path }
function table_name(path) { sub(/^prov\//, "", path); return path }
function complain(text) { print text; failed = 1 }

# Returns the source that the compiler would find, or "" for one of the system's.
function resolve(name,    roots, count, i, path) {
    count = split(folder_of(FILENAME) " include prov prov/vcntr/test", roots)
    for (i = 1; i <= count; i++) {
        path = roots[i] "/" name
        while (sub(/\/\.\//, "/", path) || sub(/[^\/.]+\/\.\.\//, "", path)) {}
        if (path in sources)
            return path
    }
    return ""
}

BEGIN {
    for (i = 2; i < ARGC; i++)
        sources[ARGV[i]]
}

FILENAME == ARGV[1] {
    if ($1 !~ /^#/ && sub(/:$/, "", $1))
        for (i = 1; i <= NF; i++)
            allowed[$1, $i]
    next
}

FNR == 1 {
    folder = table_name(folder_of(FILENAME))
    if (!((folder, folder) in allowed) && !reported[folder]++)
        complain(ARGV[1] " has no row for " folder)
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ {
    split($0, parts, /["<>]/)
    header = table_name(resolve(parts[2]))
    if (header != "" && !((folder, folder_of(header)) in allowed) && !((folder, header) in allowed))
        complain(FILENAME ":" FNR ": " ARGV[1] " does not let " folder " include " header)
}

END { exit failed }
