#include <limits.h>
#include <stdbool.h>

/* Each of these returns false, with errno set, if it fails. */

/* cache.c: finds or makes this user's private folder in `parent`/`child`, and puts its path into `cache`. */
bool open_cache(const char *parent, const char *child, char cache[PATH_MAX]);
bool join(char path[PATH_MAX], const char *folder, const char *name);

/* unpack.c: sees to it that this build is unpacked in `cache`, and puts its path into `home`. */
bool ensure_unpacked(const char *cache, char home[PATH_MAX]);
