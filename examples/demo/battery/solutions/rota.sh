sed -i '/^[<=>]\{7\}/d' rota.txt
