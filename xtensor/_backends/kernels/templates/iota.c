$BEGIN
    if (THREAD_ID < size) out[THREAD_ID] = THREAD_ID;
$END
