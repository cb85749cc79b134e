"""What everything else rests on: input checks, errors, compilation, time, threads and memory."""
