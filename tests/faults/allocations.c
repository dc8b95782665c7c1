// Makes allocations fail: our own, and those of the libraries that have an allocator hook.
#include <ares.h>
#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#ifdef WITH_OPENSSL
#include <openssl/crypto.h>
#endif

#include "spliced/base/basics.h"
#include "trigger.h"

// spliced gives libev its own allocator, which is under test too.
static void *(*allocator_of_libev)(void *, long);
static _Thread_local bool is_in_libev;

static void *libev_reallocate(void *memory, long size)
{
    is_in_libev = true;
    memory = allocator_of_libev(memory, size);
    is_in_libev = false;
    return memory;
}

WRAP(void, ev_set_allocator, void *(*allocator)(void *, long))
{
    allocator_of_libev = allocator;
    __real_ev_set_allocator(libev_reallocate);
}

WRAP(void *, malloc, size_t size)
{
    return FAILS("memory") ? NULL : __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return FAILS("memory") ? NULL : __real_calloc(count, size);
}

WRAP(void *, realloc, void *memory, size_t size)
{
    return FAILS(is_in_libev ? "libev" : "memory") ? NULL : __real_realloc(memory, size);
}

WRAP(void *, reallocarray, void *memory, size_t count, size_t size)
{
    return FAILS("memory") ? NULL : __real_reallocarray(memory, count, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
    return FAILS("memory") ? NULL : __real_aligned_alloc(alignment, size);
}

WRAP(char *, strdup, const char *string)
{
    return FAILS("memory") ? NULL : __real_strdup(string);
}

WRAP(char *, strndup, const char *string, size_t max)
{
    return FAILS("memory") ? NULL : __real_strndup(string, max);
}

__attribute__((format(printf, 2, 3))) int __wrap_asprintf(char **out, const char *format, ...);

WRAP(int, asprintf, char **out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = FAILS("memory") ? -1 : vasprintf(out, format, arguments);
    va_end(arguments);
    return length;
}

WRAP(void *, mmap64, void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    return FAILS("memory") ? MAP_FAILED : __real_mmap64(at, size, protection, flags, fd, offset);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *),
     void *argument)
{
    return FAILS("memory") ? EAGAIN : __real_pthread_create(thread, options, run, argument);
}

static void *jansson_allocate(size_t size)
{
    return FAILS("jansson") ? NULL : __real_malloc(size);
}

static void *ares_allocate(size_t size)
{
    return FAILS("c-ares") ? NULL : __real_malloc(size);
}

static void *ares_reallocate(void *memory, size_t size)
{
    return size && FAILS("c-ares") ? NULL : __real_realloc(memory, size);
}

#ifdef WITH_OPENSSL
static void *openssl_allocate(size_t size, UNUSED const char *file, UNUSED int line)
{
    return FAILS("openssl") ? NULL : __real_malloc(size);
}

static void *openssl_reallocate(void *memory, size_t size, UNUSED const char *file, UNUSED int line)
{
    return size && FAILS("openssl") ? NULL : __real_realloc(memory, size);
}
#endif

__attribute__((constructor)) static void hook_libraries(void)
{
    json_set_alloc_funcs(jansson_allocate, free);
    ares_library_init_mem(ARES_LIB_INIT_NONE, ares_allocate, free, ares_reallocate);
#ifdef WITH_OPENSSL
    CRYPTO_set_mem_functions(openssl_allocate, openssl_reallocate, NULL);
#endif
}
