// The weights for which the computed roots are exact, after Gu and Eisenstat: with those the
// vectors are orthogonal, however near the roots are. Each eigenvalue also finds its place.
$ARITHMETIC
$BEGIN
    JOIN_ROW
    const $T pole = poles[own], value = origins[own] + offsets[own];
    $T place = 0, product = 1;
    _Pragma("unroll 4") for (int i = lane; i < (is_row ? length : 0); i += lanes) {
        const $T rival = origins[i] + offsets[i];
        place += rival < value || (rival == value && i < own);
    }
    TEAM_SUM(place)
    EACH_POLE {
        const $T above = (origins[i] - pole) + offsets[i], below = i == own ? coupling : poles[i] - pole;
        product *= weights[i] == 0 ? 1 : above / below;
    }
    sums[me] = product;
    TEAM_REDUCE(sums[me] *= sums[other];)
    if (is_row && lane == 0) {
        exact[start + own] = is_kept ? copysign(sqrt(sums[me]), weights[own]) : 0;
        places[start + own] = (int)place;
        values[start + (int)place] = value;
    }
$END
