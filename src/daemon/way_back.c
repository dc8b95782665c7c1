#include "spliced/daemon/way_back.h"

#include <errno.h>
#include <fcntl.h>

#include "spliced/base/descriptors.h"

int way_back_open(struct way_back *way_back, const struct conf *conf, struct failure *failure)
{
    *way_back = (struct way_back){open(OWN_PROGRAM, O_PATH | O_CLOEXEC), -1};
    // Without /proc there is no way back, but a shortage is no reason to do without one.
    int result = way_back->program_fd < 0 && error_is_our_shortage(errno) ? -errno : 0;
    if (result == 0 && conf) {
        AUTO_TEXT struct text printed = {0};
        conf_print(conf, true, &printed);
        result = printed.failed ? -ENOMEM
                                : memory_file_new("spliced-conf",
                                                  (struct bytes){printed.data, printed.length});
        way_back->conf_fd = MAX(result, -1);
    }
    return result < 0
               ? failure_set(failure, result, "cannot keep a way back: %s", error_text(result))
               : 0;
}

void way_back_close(struct way_back *way_back)
{
    close_fd(&way_back->program_fd);
    close_fd(&way_back->conf_fd);
}
