grep -rl ' is lame' north south west | xargs -n1 basename | sed 's/.md//' | sort > lame.txt
