// In the basis of its halves' eigenvectors, a block is diag(poles) + coupling * weights weights^T.
// A team sorts the poles. Its leader then makes those weights zero that are negligible, or that a
// rotation can move to the next pole because that is so near. A cosine of 0 marks the former.
$ARITHMETIC
$BEGIN
    SHARED $T measures[GROUP_SIZE];
    JOIN_TEAM
    FIND_BLOCK(matrix)
    if (!is_active) length = 0;
    halves += 2 * matrix * halves_batch;
    values += start, poles += start, weights += start, sources += start;
    cosines += start, sines += start, following += start;
    const $T link = left < length ? beside[start + left - 1] : 0, coupling = fabs(link);
    $T largest = coupling;
    for (int i = lane; i < length; i += lanes) {
        const $T value = values[i];
        int low = i < left ? left : 0, high = i < left ? length : left;
        while (low < high) {
            const int middle = (low + high) / 2;
            if (i < left ? values[middle] < value : values[middle] <= value) low = middle + 1;
            else high = middle;
        }
        const int place = i + low - left;
        poles[place] = value;
        sources[place] = i;
        if (i < left) weights[place] = halves[(left - 1) * halves_row + i];
        else weights[place] = (link < 0 ? -1 : 1) * halves[halves_batch + i - left];
        largest = fmax(largest, fabs(value));
    }
    measures[me] = largest;
    TEAM_REDUCE(measures[me] = fmax(measures[me], measures[other]);)
    BARRIER;
    if (lane == 0) {
        const $T tolerance = EPSILON / 2 * fmax(measures[me], EPSILON);
        int last = -1, settled = -1;
        $T last_pole = 0, last_weight = 0;
        for (int i = 0; i < length; i++) {
            $T pole = poles[i], weight = weights[i];
            const int is_small = coupling * fabs(weight) <= tolerance;
            cosines[i] = !is_small, sines[i] = 0, following[i] = 0;
            if (is_small) {
                weights[i] = 0;
                continue;
            }
            const $T gap = pole - last_pole, squares = weight * weight + last_weight * last_weight;
            if (last >= 0 && fabs(gap * weight * last_weight) <= tolerance * squares) {
                const $T both = sqrt(squares), sine = -last_weight / both;
                cosines[last] = weight / both, sines[last] = sine;
                poles[last] = last_pole + gap * sine * sine, weights[last] = 0;
                poles[i] = pole = fmax(pole - gap * sine * sine, last_pole), weights[i] = weight = both;
            } else {
                settled = last;
            }
            if (settled >= 0) following[settled] = i;
            last = i, last_pole = pole, last_weight = weight;
        }
    }
$END
