#include "ctl/capture/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>

struct place {
    uint64_t offset, length;
};

const char *spool_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static FILE *open_nameless(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/splicectl-XXXXXX", spool_folder());
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return NULL;
    unlink(path);
    FILE *file = fdopen(fd, "w+");
    if (!file)
        close(fd);
    return file;
}

int spool_put(struct spool *spool, uint64_t number, json_t *row)
{
    if (number < SPOOL_IN_MEMORY) {
        spool->first[number] = row;
        return row ? 0 : -ENOMEM;
    }
    AUTO_TEXT struct text text = {0};
    text_add_json(&text, row);
    if (text.failed)
        return -ENOMEM;
    if (!spool->rows && (!(spool->rows = open_nameless()) || !(spool->index = open_nameless())))
        return -errno;
    struct place place = {spool->rows_length, text.length};
    spool->rows_length += text.length;
    errno = ENOSPC; // what a short write means
    if (fwrite(text.data, text.length, 1, spool->rows) != 1 ||
        pwrite(fileno(spool->index), &place, sizeof(place), (off_t)(number * sizeof(place))) !=
            sizeof(place))
        return -errno;
    return 0;
}

json_t *spool_take(struct spool *spool, uint64_t number)
{
    if (number < SPOOL_IN_MEMORY) {
        json_t *row = spool->first[number];
        spool->first[number] = NULL;
        return row;
    }
    struct place place;
    if (fflush(spool->rows) != 0 || pread(fileno(spool->index), &place, sizeof(place),
                                          (off_t)(number * sizeof(place))) != sizeof(place))
        return NULL;
    size_t length = (size_t)place.length;
    AUTO_FREE char *text = malloc(length);
    if (!text || pread(fileno(spool->rows), text, length, (off_t)place.offset) != (ssize_t)length)
        return NULL;
    return json_loadb(text, length, 0, NULL);
}

void spool_free(struct spool *spool)
{
    for (size_t i = 0; i < SPOOL_IN_MEMORY; i++)
        json_decref(spool->first[i]);
    if (spool->rows)
        fclose(spool->rows);
    if (spool->index)
        fclose(spool->index);
}
