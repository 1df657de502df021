// Moves rows as a panel has found, with a team for each column of a column-major square. For each
// of the `width` rows from `first` on, `moves` has the row that comes there, and where it goes itself.
$ARITHMETIC
#define ROW (lane + n * (int)lanes)
#define EACH_ROW for (int n = 0; n < $OWN; n++) if (is_active && ROW < width)
$BEGIN
    JOIN_TEAM
    a += matrix * size + first;
    moves += matrix / size * 2 * width;
    $T coming[$OWN], going[$OWN];
    EACH_ROW {
        coming[n] = a[moves[ROW]];
        going[n] = a[ROW];
    }
    BARRIER;
    EACH_ROW {
        a[ROW] = coming[n];
        if (moves[width + ROW] >= width) a[moves[width + ROW]] = going[n];
    }
$END
