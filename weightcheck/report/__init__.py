"""The records of a run, their verdict, their JSON and their text in a terminal."""
