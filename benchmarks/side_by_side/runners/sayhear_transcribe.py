"""Files to text with sayhear: as one list, or clip by clip."""

import sayhear
from side_by_side.meter import Meter
from side_by_side.runners.clips import portions

meter = Meter()
given = meter.settings
recognizer = sayhear.load(given.model, device=given.device)

for clips in portions(given.data, given.clips):
    files = [clip["audio_filepath"] for clip in clips]
    for audio in files if given.alone else [files]:
        recognizer.transcribe(audio)
    meter.did(sum(clip["duration"] for clip in clips))
