#include "ctl/capture/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>

struct row_extent {
    uint64_t offset, length;
};

const char *spool_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static int open_temporary(FILE **file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/splicectl-XXXXXX", spool_folder());
    AUTO_CLOSE int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    unlink(path);
    if (!(*file = fdopen(fd, "w+")))
        return -errno;
    take_fd(&fd);
    return 0;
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
    int error = spool->rows ? 0 : open_temporary(&spool->rows);
    if (error < 0 || (!spool->index && (error = open_temporary(&spool->index)) < 0))
        return error;
    struct row_extent extent = {spool->rows_length, text.length};
    spool->rows_length += text.length;
    errno = ENOSPC; // what a short write means
    if (fwrite(text.data, text.length, 1, spool->rows) != 1 ||
        pwrite(fileno(spool->index), &extent, sizeof(extent), (off_t)(number * sizeof(extent))) !=
            sizeof(extent))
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
    struct row_extent extent;
    if (fflush(spool->rows) != 0 || pread(fileno(spool->index), &extent, sizeof(extent),
                                          (off_t)(number * sizeof(extent))) != sizeof(extent))
        return NULL;
    size_t length = (size_t)extent.length;
    AUTO_FREE char *text = malloc(length);
    if (!text || pread(fileno(spool->rows), text, length, (off_t)extent.offset) != (ssize_t)length)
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
