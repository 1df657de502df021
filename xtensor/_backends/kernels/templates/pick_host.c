// `take` and `put` on the host, for any layout and dtype. Steps are in bytes.
#include <stdint.h>
#include <string.h>

typedef struct { int64_t size, whole_step, part_step; } Axis;
typedef struct { int64_t is_put, fault, limit, index_step, run, count; Axis picked, others[]; } Layout;

static void move(const Layout *layout, int64_t axis, char *whole, char *part) {
    if (axis == layout->count) {
        memmove(layout->is_put ? whole : part, layout->is_put ? part : whole, layout->run);
        return;
    }
    const Axis own = layout->others[axis];
    for (int64_t n = 0; n < own.size; n++) move(layout, axis + 1, whole + n * own.whole_step, part + n * own.part_step);
}

void run(void **pointers, int64_t first, int64_t last) {
    char *whole = pointers[0], *part = pointers[1];
    const int64_t *index = pointers[2];
    const Layout *layout = pointers[3];
    int64_t *report = pointers[4];
    for (int64_t pick = 0; pick < layout->picked.size; pick++) {
        const int64_t at = index[pick * layout->index_step];
        if (at < -layout->limit || at >= layout->limit) {
            report[0] = layout->fault, report[1] = at, report[2] = layout->limit;
            return;
        }
    }
    for (int64_t pick = 0; pick < layout->picked.size; pick++) {
        const int64_t at = index[pick * layout->index_step], row = at < 0 ? at + layout->limit : at;
        move(layout, 0, whole + row * layout->picked.whole_step, part + pick * layout->picked.part_step);
    }
}
