#include "fuzz.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/mman.h>

#include "spliced/base/map.h"

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(UNUSED int *count, UNUSED char ***arguments)
{
    fuzz_prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one((struct bytes){(const char *)data, size});
    return 0;
}

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, what);
    abort();
}

bool bytes_are_equal(struct bytes one, struct bytes other)
{
    return one.length == other.length &&
           (one.length == 0 || memcmp(one.data, other.data, one.length) == 0);
}

bool bytes_lie_within(struct bytes part, struct bytes whole)
{
    uintptr_t offset = (uintptr_t)part.data - (uintptr_t)whole.data;
    return part.length == 0 || (offset <= whole.length && part.length <= whole.length - offset);
}

struct bytes bytes_of(const struct text *text)
{
    require(!text->failed);
    return (struct bytes){text_string(text), text->length};
}

char *exact_copy(const char *data, size_t length)
{
    char *copy = malloc(length); // NOLINT(clang-analyzer-optin.portability.UnixAPI): 0 is meant
    require(copy);
    return memcpy(copy, data, length);
}

size_t next_cut(struct bytes input, size_t from)
{
    // Pieces are small at the start, where the headers are, and grow so that there are few.
    uint64_t hash = hash_bytes(input.data + from, MIN(input.length - from, 8), input.length);
    return MIN(input.length, from + 1 + hash % (4 + from / 2));
}

int memory_file(struct bytes contents)
{
    static int fd = -1;
    if (fd < 0)
        fd = memfd_create("input", MFD_CLOEXEC);
    require(fd >= 0 && ftruncate(fd, (off_t)contents.length) == 0);
    require(pwrite(fd, contents.data, contents.length, 0) == (ssize_t)contents.length);
    return fd;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *position)
{
    return remove(path);
}

static void remove_scratch_folder(void)
{
    nftw(scratch_folder(), remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_folder(void)
{
    static char *folder;
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        require(asprintf(&folder, "%s/spliced-fuzz-XXXXXX", parent ? parent : "/tmp") > 0);
        require(mkdtemp(folder));
        atexit(remove_scratch_folder);
    }
    return folder;
}
