"""What the accuracy scripts share: the development sets, tasks cut from them, and the left-out fits."""
