echo "Juniper was born in 2018 by her passport, and in 2016 by the insurance." > conflicts.md
