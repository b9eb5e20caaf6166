"""What all recognisers and voices share once they are trained: their interfaces, folders, scores and subtitles."""
