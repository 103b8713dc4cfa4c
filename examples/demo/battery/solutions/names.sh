printf 'Atlas\nBramble\nJuniper\nPepper\n' > names.txt
