// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Loads libfabric on first use. Debian's build takes 0.2 s to load, asleep in the constructors of
// the PSM libraries, and Criterion starts no test while another is before main(). Linking it would
// make the suite take that long per test, however many run in parallel.
#include "check.hpp"

#include <rdma/fabric.h>

#include <dlfcn.h>

namespace {

void *find_symbol(const char *name)
{
    static void *const library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_GLOBAL);
    void *symbol = library != nullptr ? dlsym(library, name) : nullptr;
    if (symbol == nullptr)
        test::fail({}, std::string("cannot load libfabric.so.1 for ") + name);
    return symbol;
}

} // namespace

#define LIBFABRIC(function) reinterpret_cast<decltype(&(function))>(find_symbol(#function))

uint32_t fi_version()
{
    return LIBFABRIC(fi_version)();
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const fi_info *hints, fi_info **info)
{
    return LIBFABRIC(fi_getinfo)(version, node, service, flags, hints, info);
}

fi_info *fi_dupinfo(const fi_info *info)
{
    return LIBFABRIC(fi_dupinfo)(info);
}

void fi_freeinfo(fi_info *info)
{
    LIBFABRIC(fi_freeinfo)(info);
}

int fi_fabric(fi_fabric_attr *attr, fid_fabric **fabric, void *context)
{
    return LIBFABRIC(fi_fabric)(attr, fabric, context);
}

int fi_open(uint32_t version, const char *name, void *attr, size_t attr_len, uint64_t flags,
            fid **fid, void *context)
{
    return LIBFABRIC(fi_open)(version, name, attr, attr_len, flags, fid, context);
}

int fi_getparams(fi_param **params, int *count)
{
    return LIBFABRIC(fi_getparams)(params, count);
}

void fi_freeparams(fi_param *params)
{
    LIBFABRIC(fi_freeparams)(params);
}

const char *fi_strerror(int errnum)
{
    return LIBFABRIC(fi_strerror)(errnum);
}

char *fi_tostr(const void *data, fi_type datatype)
{
    return LIBFABRIC(fi_tostr)(data, datatype);
}
