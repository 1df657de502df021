// Writes the position of each true element at its rank among them.
$BEGIN
    if (THREAD_ID < size && mask[THREAD_ID]) out[counts[THREAD_ID] - 1] = THREAD_ID;
$END
