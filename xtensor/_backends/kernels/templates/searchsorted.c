$BEGIN
    if (THREAD_ID >= count) return;
    const $T value = values[THREAD_ID];
    i64 low = 0, high = size;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        const $T probe = x[middle * step];
        if (right ? !SORTS_BEFORE(value, probe) : SORTS_BEFORE(probe, value)) low = middle + 1;
        else high = middle;
    }
    out[THREAD_ID] = low;
$END
